"""What release 0.1.0 stored and yielded, which every later version must still honour.

`make.py` ran that release over the pipelines here and wrote `fixtures.tar.xz`. The pipelines stand
for users' unchanged scripts, so add to them, but never edit them to make a test pass.
"""
