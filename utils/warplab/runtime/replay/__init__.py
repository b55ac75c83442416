"""What a recording does not show, and replays of part of one."""
