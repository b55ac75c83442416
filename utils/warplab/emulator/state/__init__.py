"""What a running launch holds, for its blocks, warps and threads."""
