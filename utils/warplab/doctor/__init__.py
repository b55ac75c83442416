"""Find what is wrong with an installation, and say how to mend it.

Only `probes` may import a library as it loads. The rest has to work when any of them is broken.
"""
