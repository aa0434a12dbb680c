"""From a group's outcomes to rewards, and from rewards to advantages. All of it is in double precision."""
