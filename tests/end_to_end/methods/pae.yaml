both: ["agentic.plugins=[{here}/../toy.py,{here}/scripted_sides.py]"]
with: ["agentic.selectors.0={name: scripted_pae}"]
without: [method=filtered_bc, agentic.selectors.0.shortest=0.2]
