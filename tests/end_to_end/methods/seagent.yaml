both: ["agentic.plugins=[{here}/../toy.py,{here}/scripted_sides.py]"]
with: ["agentic.signals=[{name: scripted_steps}]", "data.val_files=[]"]
