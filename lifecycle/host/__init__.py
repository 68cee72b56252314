"""What the commands use on the controller itself: programs, files, locks, threads, waiting and HTTP."""
