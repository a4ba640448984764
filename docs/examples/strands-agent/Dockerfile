FROM public.ecr.aws/docker/library/python:3.13-slim
COPY requirements.txt agent.py /opt/agent/
RUN pip install --no-cache-dir --requirement /opt/agent/requirements.txt
