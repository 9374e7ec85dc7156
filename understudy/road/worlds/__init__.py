"""Made-up 3D worlds with exact labels, for pretraining. Only `camera` needs OpenGL."""
