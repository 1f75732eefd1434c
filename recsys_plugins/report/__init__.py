"""The HTML report and the Streamlit demo. Both read saved experiments and draw the same sections."""
