"""Accepting an autograder's submissions and reporting scores to it."""
