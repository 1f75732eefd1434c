"""The plain forms in which models export themselves. They need only NumPy and SciPy, and a bundle can hold them."""
