"""The text in pictures, read by PP-OCR and Tesseract. A small VLM would invent some."""
