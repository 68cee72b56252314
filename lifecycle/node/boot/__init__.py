"""What a node boots next: its kernel, its initramfs, and a trial with a way back."""
