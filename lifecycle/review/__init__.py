"""`lifecycle review`: checks a cluster's design from its files alone, and shows the calculations."""
