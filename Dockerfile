FROM python:3.11-slim

# Installed by path: the package is unpublished, so its bare name could fetch someone else's.
COPY . /opt/importer
RUN pip install --no-cache-dir "/opt/importer[all]" \
    && useradd --create-home importer

USER importer
WORKDIR /home/importer
ENV PYTHONUNBUFFERED=1
ENTRYPOINT ["importer"]
CMD ["--help"]
