with: ["agentic.phases=[]"]
