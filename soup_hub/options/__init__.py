"""Every command's options, declared once: each field is a keyword, a flag, and the help of both.

Nothing heavy is imported, since `--help` reads these.
"""
