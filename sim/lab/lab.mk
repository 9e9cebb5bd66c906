.PHONY: lab

lab: build ## Congest and reroute a network of Linux routers, and watch it in the console; needs root
	$(if $(filter 0,$(shell id -u)),,sudo) sim/lab/lab.sh $(ARGS)
