"""Maintenance. The cluster's leader hands out the turns, and each segment's leader carries them out."""
