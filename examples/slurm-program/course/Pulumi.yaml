name: course
runtime: python
