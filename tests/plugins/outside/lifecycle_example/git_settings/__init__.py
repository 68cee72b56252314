"""The kind `git_settings`: git's settings for all users. It writes with a function, which is the faster way.

all:
  git_settings:
    http.proxy: http://proxy.example.com:3128
"""
