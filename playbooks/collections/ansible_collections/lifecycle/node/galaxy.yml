---
namespace: lifecycle
name: node
version: 0.1.0
readme: README.md
authors: [The lifecycle project]
description: Changes a node's resources with the code of lifecycle's kinds.
tags: [infrastructure, linux]
