"""A module of the user's that workers import."""

n = 0
