services:
  serving:
    image: tensorflow/serving:2.20.0
    # The image's default entry point passes a single model's name and path.
    entrypoint: tensorflow_model_server
    # Batching stays off: it fails requests of different shapes that share a batch.
    command:
      - --port=8500
      - --rest_api_port=8501
      - --model_config_file=/models/models.config
      - --model_config_file_poll_wait_seconds=10
      # A reconstruction can take longer than the default of 30 seconds.
      - --rest_api_timeout_in_ms=600000
    environment:
      # Speeds up CT, where the server is built with oneDNN.
      TF_ENABLE_ONEDNN_SPMM: "1"
    ports:
      # The server has no authentication, so it listens on loopback only.
      - 127.0.0.1:8500:8500
      - 127.0.0.1:8501:8501
    volumes:
      - .:/models:ro
