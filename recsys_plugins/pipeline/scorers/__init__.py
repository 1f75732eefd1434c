"""The scorers that models export themselves as. They need no torch, and a bundle can store them."""
