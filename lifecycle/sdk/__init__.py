"""What a plug-in needs: resources, owners, stages, kinds, schedulers, checks and events."""
