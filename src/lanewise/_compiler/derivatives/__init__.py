"""Derivatives, from one program to another."""
