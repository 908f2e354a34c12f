"""What the checks share: their scene, the one learner, and views of the columns."""
