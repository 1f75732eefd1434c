"""The Streamlit demo. It only reads saved experiments, and writes no files."""
