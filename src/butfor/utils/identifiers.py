"""What a name may be made of, in the languages that we parse."""

import unicodedata

# Python's \w leaves out accents that are stored apart from their letters, and the vowel signs of many scripts.
_MARKS = "".join(chr(code) for code in range(0x300, 0x2000) if unicodedata.category(chr(code)).startswith("M"))
LETTERS = rf"\w{_MARKS}" + "\u3099\u309a"  # to stand inside the brackets of a regular expression
