"""What `drive.py` needs to talk to the simulator and to a browser."""
