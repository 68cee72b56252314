"""Scheduled scans, their notifications, and the web server that shows them."""
