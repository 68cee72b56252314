"""The kind `alternatives`: chooses among installed versions of a program, with update-alternatives.

It writes with a file of Ansible tasks, and a module of its own.

all:
  alternatives:
    cuda: /usr/local/cuda-12.4
"""
