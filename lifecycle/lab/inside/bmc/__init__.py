"""The stand-in for a server's management controller."""
