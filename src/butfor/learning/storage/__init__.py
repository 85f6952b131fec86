"""Fits as ArviZ trees and netCDF files. A file holds numbers and JSON, and names no module, class or function."""
