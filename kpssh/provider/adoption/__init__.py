"""Adopts workers that someone else has joined, and releases them again."""
