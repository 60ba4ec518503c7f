without: [method=filtered_bc, actor_rollout_ref.rollout.n=4]
