"""What a method is written against: the job, its planned rounds, their exchanges and their cost."""
