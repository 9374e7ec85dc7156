"""The practice simulator. It checks the closed-loop score, so it uses none of the reprojection code."""
