"""The tables of results, the HTML report and the Streamlit demo. All of them read saved experiments."""
