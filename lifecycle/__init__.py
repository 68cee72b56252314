"""Take a GPU cluster from racked hardware to running jobs, keep it as declared, and change it safely."""
