# Install Python packages into a virtual environment in the project.
#   postern run -p pip.yaml -w . -- sh -c 'python3 -m venv .venv && .venv/bin/pip install -r requirements.txt'
version: 1
network:
  grants:
    - {id: index, host: pypi.org, ports: [443]}
    - {id: wheels, host: files.pythonhosted.org, ports: [443]}
env: [PIP_DISABLE_PIP_VERSION_CHECK=1]
limits: {timeout: 20m, scratch: 4GiB}
