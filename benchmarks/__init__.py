"""Speed against peers, measured in one run. `make bench` runs every group."""
