"""The Streamlit demo. It writes nothing."""
