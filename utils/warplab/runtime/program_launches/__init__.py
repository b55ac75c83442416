"""The launches of a program under `warplab run`: reused, sampled, timed and profiled."""
