"""Synchronisation that has state: mbarriers, named barriers and asynchronous work."""
