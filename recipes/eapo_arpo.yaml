# Parts of four papers: EAPO's tool-free episodes around ARPO's branching, Tree-GRPO's credit and DAPO's clip-higher.
defaults: [selective, _self_]

agentic:
  strategy: {name: eapo, inner: {name: arpo}}
  shapers: [{name: eapo}]
  advantage: [{name: tree_grpo}, {name: eapo}]
  loss: {name: ppo_clip, clip_high: 0.28}
