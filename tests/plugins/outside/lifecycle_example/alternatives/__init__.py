"""The kind `alternatives`: chooses among installed versions of a program, with update-alternatives.

all:
  alternatives:
    cuda: /usr/local/cuda-12.4
"""
