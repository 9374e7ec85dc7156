"""True laps on 3D tracks that we did not draw: those of TORCS, seen through the Udacity simulator's cameras.

It shares no geometry with training or the score, so that a slip in theirs would show here.
"""
