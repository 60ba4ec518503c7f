both: ["agentic.plugins=[toy.py,{here}/stale.py]", "agentic.signals=[{name: stale}]"]
