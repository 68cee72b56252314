"""Reads and configures a switch that runs FRR."""
