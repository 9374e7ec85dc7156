"""Where the road is: what the road network gives, how it is pretrained, and how it reads a recording."""
