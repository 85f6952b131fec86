"""Random programs and stories, and a brute-force interpreter to check their answers against."""
