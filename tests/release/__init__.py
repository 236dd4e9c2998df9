"""What earlier releases stored and yielded, which every later version must still honour.

`make.py` ran each release over the pipelines here and wrote an archive named after its commit. The
pipelines stand for users' unchanged scripts, so add to them, but never edit them to pass a test.
"""
